"""Reads the user's settings and the site's."""

from tsq.core.settings import Settings, parse_settings
from tsq.home import paths


def load() -> Settings:
    own, site = paths.settings_path(), paths.site_settings_path()
    return parse_settings(paths.read_settings_text(own), own, paths.read_settings_text(site), site)
