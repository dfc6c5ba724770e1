"""The engine that runs `specs/meta.bt`, its state, and the policies that it follows."""
