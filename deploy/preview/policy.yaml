apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trueup-preview
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ["*"]
      apiVersions: ["*"]
      resources: ["*/*"]
      operations: ["*"]
  matchConditions:
  - name: is-a-preview-account
    expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:trueup-preview$')
  validations:
  - expression: has(request.dryRun) && request.dryRun
    message: this account may only make dry runs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trueup-preview
spec:
  policyName: trueup-preview
  validationActions: [Deny]
