"""The browser service: opens pages that models name, in Chromium."""
