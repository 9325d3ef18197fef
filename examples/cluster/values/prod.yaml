environment: prod
