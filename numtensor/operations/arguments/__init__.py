"""The checks of arguments that ops share."""
