import pytest


@pytest.fixture
def brief_flights(monkeypatch):
    """For tests of a run's plumbing, whose time would all go to scoring it."""
    monkeypatch.setattr("trainer.environments.quadrotor.task.SECONDS", 0.2)
    monkeypatch.setattr("trainer.environments.Quadrotor.evaluation_episodes", 16)
