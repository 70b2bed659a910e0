"""accounting.db."""

MIGRATIONS = [
    """
    CREATE TABLE traits (
        id INTEGER PRIMARY KEY, source INTEGER, kind TEXT, site TEXT, entry TEXT, queue TEXT, account TEXT, user TEXT,
        fqan TEXT, vo TEXT, cores INTEGER, nodes INTEGER, is_pilot INTEGER, hepscore23 REAL, hepspec REAL, scaling REAL,
        benchmark TEXT, level REAL, known INTEGER,
        UNIQUE (source, kind, site, entry, queue, account, user, fqan, vo, cores, nodes, is_pilot, hepscore23, hepspec,
            scaling, benchmark, level, known)
    );
    -- A job that changes gets a new number, so that what is to be published is all above some number.
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, traits INTEGER, node TEXT, start INTEGER, end INTEGER,
        wall INTEGER, cpu INTEGER, memory INTEGER, virtual_memory INTEGER, validating INTEGER, working INTEGER,
        draining INTEGER
    );
    -- The month's jobs have numbers from first to last.
    CREATE TABLE totals (
        month TEXT, traits INTEGER, jobs INTEGER, wall INTEGER, cpu INTEGER, measured_wall INTEGER, validating INTEGER,
        working INTEGER, draining INTEGER, first INTEGER, last INTEGER, PRIMARY KEY (month, traits)
    ) WITHOUT ROWID;
    -- For a job that changed: what its sources said, and the end that it had if it was published before.
    CREATE TABLE histories (id TEXT PRIMARY KEY, records TEXT NOT NULL, sent_end INTEGER) WITHOUT ROWID;
    CREATE TABLE aside (
        id TEXT PRIMARY KEY, source INTEGER, job TEXT, reason TEXT, text TEXT, origin TEXT, open INTEGER DEFAULT 1
    );
    CREATE INDEX open_aside ON aside (id) WHERE open;
    CREATE TABLE cursors (file TEXT PRIMARY KEY, path BLOB, stamp TEXT, offset INTEGER, digest TEXT) WITHOUT ROWID;
    CREATE TABLE published (month TEXT, form TEXT, site TEXT, PRIMARY KEY (month, form, site)) WITHOUT ROWID;
    CREATE TABLE summaries (
        form TEXT, month TEXT, key TEXT, text TEXT, PRIMARY KEY (form, month, key)
    ) WITHOUT ROWID;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID
    """
]
