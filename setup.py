"""Lists the packages. setup.cfg has the metadata, but cannot both find packages and map further folders into one."""

from setuptools import find_packages, setup

# These stand at the top of the repository, and are installed inside the package.
YAML_FOLDERS = {f"road_aar.{folder.replace('/', '.')}": folder for folder in ("configs", "configs/events", "ensembles")}

setup(packages=[*find_packages(include=["road_aar*"]), *YAML_FOLDERS], package_dir=YAML_FOLDERS)
