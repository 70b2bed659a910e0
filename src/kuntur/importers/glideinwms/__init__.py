"""The XML of a glideinWMS factory and frontend, as a factory and a frontend."""
