#!/bin/sh
# Installs what pip cannot, where that needs no password, and otherwise names the command to run.
#   java    Java 25 or later, for Spark
#   tests   PostgreSQL and docker-compose, for the test of docker-compose.yml, and Chromium, for those of the page
set -eu

case $1 in
java)
    major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
    [ "${major:-0}" -ge 25 ] && exit 0
    if [ -n "${JAVA_HOME:-}" ]; then
        echo "JAVA_HOME is $JAVA_HOME, which is not Java 25 or later. Change it, or run: unset JAVA_HOME" >&2
        exit 1
    fi
    needed="Java 25 or later"
    apt="openjdk-25-jre-headless"
    dnf="java-25-openjdk-headless"
    brew="--cask temurin@25"
    ;;
tests)
    if (command -v initdb || ls /usr/lib/postgresql/*/bin/initdb) >/dev/null 2>&1 &&
        (command -v chromium || command -v chromium-browser) >/dev/null 2>&1 &&
        (command -v docker-compose || docker compose version) >/dev/null 2>&1; then
        exit 0
    fi
    needed="PostgreSQL, docker-compose and Chromium"
    apt="postgresql docker-compose chromium"
    dnf="postgresql-server docker-compose chromium"
    brew="postgresql docker-compose chromium"
    ;;
esac

if command -v apt-get >/dev/null; then
    install="apt-get update -qq && export DEBIAN_FRONTEND=noninteractive && apt-get install -y --no-install-recommends $apt"
elif command -v dnf >/dev/null; then
    install="dnf install -y $dnf"
else
    echo "Install $needed. On macOS, run: brew install $brew" >&2
    exit 1
fi

if [ "$(id -u)" = 0 ]; then
    sh -c "$install"
elif sudo -n true 2>/dev/null; then
    sudo sh -c "$install"
else
    echo "Install $needed. Run: sudo sh -c '$install'" >&2
    exit 1
fi
