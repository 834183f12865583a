"""A judge against people, another judge or hard cases."""
