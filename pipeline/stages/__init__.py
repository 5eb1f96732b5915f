"""The stages. Each declares its version, the inputs that it reads, the stages before it, and its work."""
