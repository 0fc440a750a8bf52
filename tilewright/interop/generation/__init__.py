"""Generating text with a decoder, from the folder that an exporter wrote."""
