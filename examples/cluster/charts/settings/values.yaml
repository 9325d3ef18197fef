environment: development
