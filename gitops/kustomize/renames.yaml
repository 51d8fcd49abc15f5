# The old trigger is no longer among the resources, so Kustomize can't follow its name as it does a reference.
namePrefix:
- {group: onset.dev, path: 'metadata/annotations/onset.dev\/renamed-from'}
nameSuffix:
- {group: onset.dev, path: 'metadata/annotations/onset.dev\/renamed-from'}
