#!/bin/sh
sleep 2
echo "Hello from $(grep "^Name = " "$_CONDOR_MACHINE_AD" | cut -d\" -f2)"
