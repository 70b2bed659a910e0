"""Other tools' configuration in, kuntur.toml out."""
