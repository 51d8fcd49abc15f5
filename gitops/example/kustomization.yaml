apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: finance
namePrefix: prod-
components: [../kustomize]
resources: [namespace.yaml, pipelines.yaml, triggers.yaml]
configMapGenerator:
- name: settings
  literals: [WAREHOUSE=warehouse.finance]
  # A change gives it a new name. Keep the old one, because a Job that has started needs it to replace a pod.
  options:
    annotations:
      argocd.argoproj.io/sync-options: Prune=false
      argocd.argoproj.io/compare-options: IgnoreExtraneous
images:
- {name: loader, newName: registry.example/loader, newTag: "1.4"}
patches:
# All in the last wave. Argo CD waits for each earlier wave to be Healthy, which a suspended object never is.
- target: {group: onset.dev}
  patch: |
    kind: Any
    metadata:
      name: any
      annotations: {argocd.argoproj.io/sync-wave: "1"}
