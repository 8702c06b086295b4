"""Rewriters: each turns a traced rule into the form that one kind of hardware runs best."""
