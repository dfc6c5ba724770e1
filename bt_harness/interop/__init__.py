"""Other tools' formats and protocols. Nothing here is imported until it is used."""
