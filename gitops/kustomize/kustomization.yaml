# Add this folder to `components`, and Kustomize follows renamed objects into Onset's kinds.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations: [references.yaml, renames.yaml]
