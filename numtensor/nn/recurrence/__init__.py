"""What recurrent layers compute. `running` takes a layer through its steps, which `spans` cuts into pieces."""
