# Any image with Go and CA certificates will do.
ARG BUILDER=golang:1.26.8

FROM --platform=$BUILDPLATFORM $BUILDER AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/usr/local/bin/trueup . \
 && mkdir -p /out/etc/ssl/certs && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ \
 && mkdir -m 1777 /out/tmp

FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.title=trueup org.opencontainers.image.version=$VERSION
COPY --from=build /out/ /
ENV HOME=/tmp PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/trueup"]
