# The real kube-proxy, which the deployment tests start from.
FROM localhost/lab/debian AS system
ARG BACKEND
COPY image-root.sh /
RUN sh /image-root.sh /rootfs amd64 ipset && cd /rootfs/usr/sbin \
    && for name in iptables ip6tables; do for suffix in "" -save -restore; do \
        ln -s "xtables-$BACKEND-multi" "$name$suffix"; done; done

FROM scratch
COPY --from=system /rootfs/ /
COPY kube-proxy /usr/local/bin/
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin
