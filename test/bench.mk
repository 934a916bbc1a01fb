# The variables of bench-changes, with their defaults:
#
#   BENCH_SIZES=100,2000     Service counts
#   BENCH_PROXIES=ipvs-proxy,floor,ipvs,iptables,nftables
#                            in this order; the last three are kube-proxy's modes
#   BENCH_ROWS=cold,change,new,burst,sustained,restart,memory,idle,local,cleanup,large,slow-pod
#   BENCH_SMALL_ROWS=cold,change,new
#                            those of the rows that are measured below the largest size too
#   BENCH_PEER_ROWS=         those of the rows that kube-proxy is measured in too; all by default
#   BENCH_START_LIMIT=90s,@large=20s
#                            a peer's time for a cold start; if it fails, its other rows are not reached
#   BENCH_WAIT_LIMIT=90s     a peer's time for any other one wait
#   BENCH_BUDGET=90s,@100=45s
#                            a peer's time at one size; the cleanup may run over it
#   BENCH_TOTAL=1h           the time of the whole run, from the boot
#   BENCH_WINDOW=30s         the length of the idle, the sustained and the slow-pod phase
#   BENCH_LARGE_ENDPOINTS=5000
#   BENCH_PROFILE=0          1 saves profiles of ipvs-proxy, which slows it a little
#   BENCH_RESULTS=bin/bench/results.json
#                            rewritten after every measurement; make docs reads test/bench/results.json
#   LAB_FIREWALL=auto        the firewall of ipvs-proxy
#   BENCH_OUT=bin/bench      the folder for logs and profiles
#
# The two limits and the budget take a list of [[PROXY][@SIZE]=]TIME, which is
# added to the default. The last entry that applies wins: 60s,nftables@10000=8m

.PHONY: bench bench-changes bench-packets bench-table

bench: bench-packets bench-changes ## Run both benchmarks

# GOGC lets the API server take writes faster. It does not reach the guest.
bench-changes: ## Time ipvs-proxy, kube-proxy's three modes and the floor (variables: test/bench.mk)
	@timeout=$$(go run ./test/bench/report timeout) && \
		GOGC=300 LAB_TIMEOUT=$$timeout LAB_MEMORY=$${LAB_MEMORY:-6144} LAB_BESIDE_API=test/bench/host.sh hack/lab.sh run ./test/bench

# LAB_SERVICES=100 is the number of Services. LAB_PROGRAMS picks some of those in test/bench/packets/main.go.
bench-packets: ## Count the instructions that a packet costs, under each firewall and under kube-proxy
	@LAB_COUNT=1 hack/lab.sh run ./test/bench/packets

bench-table: ## Print the table of the last benchmark, even of one that was cut off
	@go run ./test/bench/report table
