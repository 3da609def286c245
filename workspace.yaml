load_from:
  - python_module:
      module_name: playmill_assets.definitions
      location_name: playmill
