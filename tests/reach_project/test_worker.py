"""The worker's periodic clean-up."""

from reach_project import worker


def test_a_clean_up_that_fails_does_not_stop_the_later_ones(monkeypatch, caplog):
    def delete_expired():
        raise PermissionError("The storage is read-only.")

    ran = []
    monkeypatch.setattr(worker, "CLEAN_UPS", [delete_expired, lambda: ran.append("retention")])
    monkeypatch.setattr(worker, "close_old_connections", lambda: None)

    worker.clean_up()

    assert ran == ["retention"]
    assert "The clean-up delete_expired failed" in caplog.text
