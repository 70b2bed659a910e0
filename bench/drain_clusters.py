"""Five unlike clusters. In each some single-core jobs always wait, so every idle core is a loss."""

from kuntur.simulate.cluster_model import Cluster, User

GB = 1000

CLUSTERS = {
    # Several generations of nodes. Pilots all ask for the queue's limit, whatever they run.
    "grid site": Cluster(
        nodes=[(14, 16, 40 * GB), (12, 24, 60 * GB), (8, 32, 96 * GB)],
        users=[
            User("simulation", 7, 0.4, limit=72, weight=3),
            User("reconstruction", 3, 0.6, limit=72, weight=2, on=20, off=10),
            User("analysis", 0.7, 1.1, limit=72, on=8, off=8, failures=0.15),
            User("production", 4, 0.4, limit=72, cpus=8, on=12, off=8),
        ],
        share=0.5,
    ),
    # Large nodes, CERN's flavours, three widths.
    "laboratory": Cluster(
        nodes=[(14, 64, 192 * GB)],
        users=[
            User("espresso", 0.1, 0.7, limit=1 / 3, weight=0.2, on=2, off=6),
            User("longlunch", 0.6, 0.7, limit=2, weight=0.5, on=6, off=6),
            User("workday", 2.5, 0.7, limit=8, on=12, off=6),
            User("tomorrow", 6, 0.8, limit=24, weight=2),
            User("nextweek", 20, 0.8, limit=168, on=30, off=20),
            User("fits", 1.5, 0.7, limit=8, cpus=4, on=5, off=10),
            User("tracking", 3, 0.6, limit=24, cpus=8, on=8, off=8),
            User("lattice", 5, 0.5, limit=24, cpus=16, on=10, off=12),
        ],
        share=0.4,
    ),
    # Small nodes, tight memory, whole-node jobs, heavy tails, and mostly no limits.
    "campus": Cluster(
        nodes=[(24, 12, 32 * GB), (20, 16, 48 * GB)],
        users=[
            User("chemistry", 3, 1.2, weight=2),
            User("genomics", 1.5, 1.0, memory=4 * GB, on=10, off=10),
            User("students", 0.3, 1.3, weight=0.5, on=4, off=8, failures=0.2),
            User("economics", 5, 0.8, limit=48, on=15, off=15),
            User("fluids", 3, 0.9, cpus=12, on=10, off=10),
            User("imaging", 1, 0.8, limit=24, cpus=6, memory=3 * GB, on=5, off=12),
        ],
        share=0.3,
    ),
    # So many users that some short jobs always wait.
    "batch service": Cluster(
        nodes=[(16, 16, 48 * GB), (16, 32, 96 * GB)],
        users=[
            User("espresso", 0.1, 0.7, limit=1 / 3, weight=0.2),
            User("microcentury", 0.3, 0.7, limit=1, weight=0.4),
            User("workday", 2.5, 0.7, limit=8, on=12, off=6),
            User("tomorrow", 6, 0.8, limit=24, weight=2),
            User("testmatch", 12, 0.7, limit=72, weight=2, on=30, off=20),
            User("production", 4, 0.5, limit=48, cpus=8, on=12, off=8),
        ],
        share=0.3,
    ),
    # Nothing is short enough to backfill.
    "long jobs": Cluster(
        nodes=[(24, 32, 80 * GB)],
        users=[
            User("generation", 10, 0.3, limit=48, weight=2),
            User("digitisation", 6, 0.4, limit=48, on=24, off=12),
            User("reprocessing", 5, 0.3, limit=48, cpus=8, on=16, off=10),
        ],
        share=0.4,
    ),
}
