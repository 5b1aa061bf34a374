"""The scenario: presets, files and overrides, merged and validated."""
