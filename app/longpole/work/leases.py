from longpole.work.attempt.state import Attempt as Attempt
from longpole.work.attempt.state import Stopped as Stopped
from longpole.work.service import Service


def confirm(service: Service, attempt: Attempt) -> None:
    attempt.confirm()
