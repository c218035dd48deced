ENABLED: bool
