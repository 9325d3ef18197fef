resources:
- app.yaml
