"""The arithmetic on shapes that the planners of both devices share."""
