"""The kinds of onset.dev/v1alpha1 as pydantic models: the one source of the CRDs and the field reference."""
