"""Acting as mapped accounts, for a gateway that has no privilege."""
