"""The release, which pyproject.toml and every generated header take from here."""

RELEASE = "0.6.0"
