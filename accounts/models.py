"""Deactivations and other changes to a person, who needs a second factor, and personal tokens."""

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import models

from runtime.models import InternalModel


class Deactivation(models.Model):
    """A person lost access. A database trigger adds the row, so that plain SQL is covered too."""

    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.person)


class PersonChange(InternalModel):
    """The latest change to anything that processes cache about a person.

    The trigger function `accounts_note_person_change` writes it when a transaction commits.
    """

    # It is empty for a row that belongs to no person, such as a shared upstream account.
    username = models.TextField(primary_key=True)
    # It rises in the order of the commits.
    number = models.BigIntegerField(db_index=True)


class SecondFactorRequirement(InternalModel):
    """The group's members need a second factor, if they have a password."""

    group = models.OneToOneField(
        Group, models.CASCADE, primary_key=True, related_name="second_factor_requirement"
    )

    def __str__(self) -> str:
        return str(self.group)


class Scope(models.TextChoices):
    READ = "read"
    WRITE = "write"
    APPROVE = "approve"
    ADMIN = "admin"


class PersonalToken(InternalModel):
    """A person's credential for the operator API. Only its digest is kept.

    A database trigger deletes a person's tokens when a `Deactivation` is added for them.
    """

    id = models.CharField(primary_key=True, max_length=16)
    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="tokens")
    name = models.TextField()
    digest = models.CharField(max_length=64, unique=True)
    scopes = models.JSONField()
    # Whether the person gave a second factor in the login that made it.
    has_second_factor = models.BooleanField()
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    # This is updated at most once a minute.
    last_used_at = models.DateTimeField(null=True)

    class Meta(InternalModel.Meta):
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.name or self.id
