"""The columns and indexes that the ledger keeps, and that rules read."""
