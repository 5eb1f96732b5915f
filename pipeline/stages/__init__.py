"""The stages. Each declares its version, the facts that it reads, the stages before it, and its work."""
