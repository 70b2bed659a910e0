"""The ledger of what jobs used, its reports and its APEL messages."""
