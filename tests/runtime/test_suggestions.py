"""A suggested spelling needs no installation."""

import subprocess
import sys


def test_a_suggestion_is_made_where_django_is_not_set_up():
    code = "from runtime.errors import did_you_mean; print(did_you_mean('shap', ['shop']))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == "Did you mean 'shop'?"
