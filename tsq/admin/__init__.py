"""Looks after an installation: the doctor, repairs and the service."""
