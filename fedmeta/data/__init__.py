"""Clients and their records: readers, the vocabulary and generated federations."""
