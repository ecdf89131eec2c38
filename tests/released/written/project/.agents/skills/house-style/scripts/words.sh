#!/bin/sh
cat references/words.md
