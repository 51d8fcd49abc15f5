"""Which Runs a PipelineTrigger follows."""
