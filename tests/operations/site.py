"""What a site adds to its Airflow: a notifier, and an auth manager with rights by DAG."""

import json
from pathlib import Path

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager
from airflow.sdk import BaseNotifier


class FileNotifier(BaseNotifier):
    template_fields = ("message",)

    def __init__(self, file, message):
        super().__init__()
        self.file, self.message = file, message

    def notify(self, context):
        with Path(self.file).open("a") as file:
            print(json.dumps([context["alert"].kind, self.message]), file=file)


class GuestsReadRiskAlone(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **others):
        if user.username == "guest" and details and details.id != "hourscore_risk":
            return False
        return super().is_authorized_dag(user=user, details=details, **others)
