"""The record of a form that was sent, by which a repeat of it is recognised."""

from django.db import models

from runtime.models import InternalModel


class Submission(InternalModel):
    # A keyed digest of the request.
    id = models.TextField(primary_key=True)
    # When the request arrived, and then when it was answered.
    updated_at = models.DateTimeField(db_index=True)
    # Empty until the request is answered. Only the same request gives the key that decrypts it.
    encrypted_response = models.TextField(default="")
