"""What keeps the data that earlier releases stored readable."""
