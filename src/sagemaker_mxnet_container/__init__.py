"""What scripts written for AWS's MXNet images import."""
