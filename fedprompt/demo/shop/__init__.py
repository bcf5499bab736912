"""A synthetic shop: one room, drawn in perspective for four cameras, and a day of its shoppers.

Places are in metres: x to the east, y to the north, and z upwards.
"""
