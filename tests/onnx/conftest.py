from croft_command import croft, home  # noqa: F401
