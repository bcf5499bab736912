"""This device's crops as JPEGs, and their vectors under the gallery's prompts."""
