environment: staging
