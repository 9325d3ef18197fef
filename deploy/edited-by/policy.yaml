# Stamps a guarded object with the name of the person who edits it. Any other write takes the stamp off.
# It never refuses a request. ../edited-by-v1 has the same for Kubernetes 1.36 and later.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: trueup-edited-by
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
    - apiGroups: ["*"]
      apiVersions: ["*"]
      resources: ["*"]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: is-guarded-or-stamped
    expression: >-
      "trueup.gitops/name" in object.metadata.?labels.orValue({}) ||
      "kustomize.toolkit.fluxcd.io/name" in object.metadata.?labels.orValue({}) ||
      "meta.helm.sh/release-name" in object.metadata.?annotations.orValue({}) ||
      "trueup.gitops/edited-by" in object.metadata.?annotations.orValue({})
  - name: is-no-copy
    # A controller that copies annotations to what it makes would keep putting the stamp back.
    expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))"
  - name: changes-something
    # In a dry run Flux and Helm would take the stamp's removal for drift.
    expression: "!request.?dryRun.orValue(false) && object != oldObject"
  - name: is-no-restored-pause
    # When an edit drops the pause annotation, as kubectl rollout undo does, trueup puts it back. The edit stays the person's.
    # But where trueup rewrites a pause that a person has just typed, nothing is left of that person's write.
    expression: >-
      dyn(request.options).?fieldManager.orValue("") != "trueup-pause" || oldObject == null ||
      [oldObject.metadata.?annotations[?"trueup.gitops/pause"].orValue("")].all(before, before != "" && (
        !before.matches("^[0-9]{4}-") || object.metadata.?annotations[?"trueup.gitops/pause"].orValue(before) < before))
  variables:
  - name: byPerson
    expression: >-
      !request.userInfo.username.startsWith("system:") &&
      !dyn(request.options).?fieldManager.orValue("").matches("^(trueup|helm|kustomize-controller|argocd-controller)")
  - name: previous
    expression: >-
      oldObject == null ? "" : oldObject.metadata.?annotations[?"trueup.gitops/edited-by"].orValue("")
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        variables.byPerson && !has(object.metadata.annotations) ?
          [JSONPatch{op: "add", path: "/metadata/annotations", value: {"trueup.gitops/edited-by": request.userInfo.username}}] :
        variables.byPerson ?
          [JSONPatch{op: "add", path: "/metadata/annotations/trueup.gitops~1edited-by", value: request.userInfo.username}] :
        "trueup.gitops/edited-by" in object.metadata.?annotations.orValue({}) ?
          [JSONPatch{op: "remove", path: "/metadata/annotations/trueup.gitops~1edited-by"}] : []
  # One tool's fields are not told apart by person. So when the stamp changes hands, note the tools that came before.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        variables.byPerson && variables.previous != "" && variables.previous != request.userInfo.username ?
          [JSONPatch{op: "add", path: "/metadata/annotations/trueup.gitops~1edited-after",
            value: dyn(oldObject.metadata).?managedFields.orValue([]).map(entry, string(entry.manager)).join(",")}] :
        !variables.byPerson && "trueup.gitops/edited-after" in object.metadata.?annotations.orValue({}) ?
          [JSONPatch{op: "remove", path: "/metadata/annotations/trueup.gitops~1edited-after"}] : []
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: trueup-edited-by
spec:
  policyName: trueup-edited-by
