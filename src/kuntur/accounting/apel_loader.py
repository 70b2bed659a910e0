"""Run as a script, by a Python that has APEL's dependencies: loads messages as APEL's server does.

Its argument is APEL's checkout. It reads a file's name from each line, and answers each with a line of JSON.
"""

import importlib
import json
import sys

if __name__ == "__main__":
    sys.path[0] = sys.argv[1]
    try:
        factory = importlib.import_module("apel.db.loader.record_factory").RecordFactory()
    except ImportError as error:
        sys.exit(
            f"{error}; APEL's loader needs future, iso8601 and dirq. Name a Python that has them in --python"
        )
    for name in sys.stdin.read().splitlines():
        try:
            with open(name, encoding="ascii") as file:
                # Some faults show only when a record is made ready for the database.
                rows = [record.get_db_tuple() for record in factory.create_records(file.read())]
            print(json.dumps({"file": name, "records": len(rows), "problem": "" if rows else "it is empty"}))
        except FileNotFoundError:
            pass  # sent meanwhile
        except Exception as error:
            print(json.dumps({"file": name, "records": 0, "problem": f"{type(error).__name__}: {error}"}))
