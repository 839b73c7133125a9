"""The YAML documents that operators write, as pydantic models."""
